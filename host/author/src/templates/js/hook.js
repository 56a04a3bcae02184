// Tells each task which region it runs in.

import { config, Failed, taskEnv } from "piton";

export function prestart() {
  const { region } = config();
  if (typeof region !== "string") {
    throw new Failed("config.region must be text");
  }
  taskEnv.set("REGION", region);
}
