// Tells each task which region it runs in.

import { config, type Task, taskEnv } from "piton";
import * as z from "zod";

const Config = z.strictObject({ region: z.string() });

export function prestart(_task: Task): void {
  taskEnv.set("REGION", config(Config).region);
}
