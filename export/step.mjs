// Step an exported model with ONNX Runtime alone: node step.mjs model.onnx < ticks.jsonl

import { readFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { openStream } from "./stream.mjs";

process.env.ORT_DISABLE_TELEMETRY ??= "1"; // read as the library starts
const runtime = await import("onnxruntime-node");

const stream = await openStream(runtime, await readFile(process.argv[2]));
for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await stream.step(JSON.parse(line))));
}
