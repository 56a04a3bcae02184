// Tells each task which region it runs in.

import { config } from "piton:hook/call@1.0.0";
import { set } from "piton:hook/task-env@1.0.0";

export const prestart = {
  run() {
    const { region } = JSON.parse(config());
    if (typeof region !== "string") {
      throw { tag: "failed", val: "config.region must be a string" };
    }
    set("REGION", region);
  },
};
