// The script of index.html. Names from the user's files go into the page as text, never as HTML.

import * as runtime from "./node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";
import { openStream, ROLES } from "./stream.mjs";

const [form, model, rows, status, table] = ["fieldset", "#model", "#rows", "#status", "table"].map(
  (selector) => document.querySelector(selector),
);

status.textContent = "Choose both files.";
form.addEventListener("change", async ({ target }) => {
  if (target.type !== "file" || !model.files.length || !rows.files.length) return;
  form.disabled = true;
  table.replaceChildren();
  let stream;
  try {
    stream = await openStream(runtime, new Uint8Array(await model.files[0].arrayBuffer()));
    await show(stream, await readTicks(rows.files[0], stream));
  } catch (error) {
    status.textContent = error.message;
  } finally {
    await stream?.close();
    form.disabled = false;
  }
});

async function show(stream, ticks) {
  const body = document.createElement("tbody");
  for (const [number, tick] of ticks.entries()) {
    if (number % 200 === 0) {
      status.textContent = `Row ${number + 1} of ${ticks.length}…`;
      await new Promise(setTimeout); // This lets the browser draw.
    }
    const step = await stream.step(tick);
    const cells = [["Row", String(number + 1)], ...describe(tick, step, stream.info.schema)];
    if (number === 0) table.createTHead().append(row("th", cells.map(([heading]) => heading)));
    const shown = body.appendChild(row("td", cells.map(([, text]) => text)));
    if (step.alarms?.includes(true)) shown.className = "alarm";
  }
  table.append(body);
  const alarmed = body.querySelectorAll(".alarm").length;
  status.textContent = stream.info.alarm_state_size
    ? `${ticks.length} rows, ${alarmed} with an alarm.`
    : `${ticks.length} rows. This file is too old to give a band and alarms: export its head again.`;
}

/** The heading and the text of each cell. Of a forecast, only the first lead is shown. */
function describe(tick, step, schema) {
  const rounded = (value) => (Number.isFinite(value) ? String(+value.toPrecision(4)) : "");
  const cells = [];
  for (const [at, { name }] of schema.target.columns.entries()) {
    cells.push([name, rounded([tick.target].flat()[at])], ["forecast", rounded(step.prediction[at])]);
    for (const [place, level] of (step.quantile_levels ?? []).entries()) {
      const quantile = step.quantiles[place * step.prediction.length + at];
      cells.push([`${rounded(100 * level)}%`, rounded(quantile)]);
    }
  }
  for (const score of ["gain", "expected_gain", "surprise"].filter((name) => name in step)) {
    cells.push([score, Number.isFinite(step[score][0]) ? step[score][0].toFixed(2) : ""]);
  }
  if (step.alarms_by_name) {
    const alarms = Object.entries(step.alarms_by_name);
    cells.push(["alarms", alarms.map(([name, columns]) => `${name}: ${columns.join(", ")}`).join("; ")]);
  }
  return cells;
}

function row(tag, texts) {
  const cell = (textContent) => Object.assign(document.createElement(tag), { textContent });
  const element = document.createElement("tr");
  element.append(...texts.map(cell));
  return element;
}

/** From a CSV file, by its columns' names, or from the JSON lines that step.mjs reads. */
async function readTicks(file, { info, inputs }) {
  const text = await file.text();
  if (file.name.endsWith(".jsonl")) return text.trim().split("\n").map((line) => JSON.parse(line));

  const others = inputs.filter((name) => !ROLES.includes(name) || !info.schema[name].columns.length);
  if (others.length) {
    throw new Error(`A CSV file cannot give this model its ${others.join(", ")}. Use a .jsonl file.`);
  }
  const [header = [], ...records] = parseCsv(text);
  const read = (record, { name, classes }) => {
    if (!header.includes(name)) throw new Error(`The CSV file has no column "${name}".`);
    const cell = record[header.indexOf(name)];
    // A blank is a missing value, and so is a class that the model does not know.
    if (classes.length) return classes.includes(cell) ? classes.indexOf(cell) : NaN;
    return cell ? Number(cell) : NaN;
  };
  return records.map((record) =>
    Object.fromEntries(
      inputs.map((role) => [role, info.schema[role].columns.map((column) => read(record, column))]),
    ),
  );
}

/** A cell in quotes may hold commas, line breaks and doubled quotes. */
function parseCsv(text) {
  const records = [[]];
  const cells = `${text.trimEnd()}\n`.matchAll(/(?:"((?:[^"]|"")*)"|([^,\n]*?))(,|\r?\n)/g);
  for (const [, quoted, bare, end] of cells) {
    records.at(-1).push(quoted?.replaceAll('""', '"') ?? bare.trim());
    if (end !== ",") records.push([]);
  }
  return records.slice(0, -1);
}
