// One stream of an exported model, for Node.js and for the browser.

const ALARMS = ["no_data", "link_lost", "unusual", "surge"]; // gravest first
export const ROLES = ["source", "target", "given"];

/** `runtime` is onnxruntime-node or onnxruntime-web, and `bytes` the file, as a Uint8Array. */
export async function openStream({ InferenceSession, Tensor }, bytes) {
  const session = await InferenceSession.create(bytes);
  const inputs = session.inputMetadata.filter(({ name }) => name !== "state");
  const memory = session.inputMetadata.find(({ name }) => name === "state");
  const info = readInfo(bytes);
  const watched = ROLES.filter((role) => info.schema[role]).flatMap((role) => {
    const names = info.schema[role].columns.map(({ name }) => name);
    return names.length ? names : [role]; // A frame has no columns, and counts as one.
  });

  // A batch of one. Left alone, null would turn into 0 rather than a missing value.
  const tensor = ({ type, shape }, values) =>
    new Tensor(type, [values].flat(Infinity).map((value) => value ?? NaN), [1, ...shape.slice(1)]);
  let state = tensor(memory, Array(memory.shape[1]).fill(0)); // a fresh stream

  /** Takes a tick's values by input, and gives each output as a flat list. */
  async function step(tick) {
    const feed = Object.fromEntries(inputs.map((i) => [i.name, tensor(i, tick[i.name])]));
    const { next_state, ...results } = await session.run({ ...feed, state });
    state = next_state;
    const lists = {};
    for (const [field, { type, data }] of Object.entries(results)) {
      lists[field] = Array.from(data, type === "bool" ? Boolean : Number);
    }
    // Files of formats 1 and 2 have neither quantiles nor alarms.
    if (lists.quantiles) lists.quantile_levels = info.quantile_levels;
    if (lists.alarms) lists.alarms_by_name = alarmsByName(lists, watched);
    return lists;
  }
  return { info, inputs: inputs.map(({ name }) => name), step, close: () => session.release() };
}

/** Each alarm in force with its columns, the most to blame first, and each of them once. */
function alarmsByName({ alarms, blame }, watched) {
  const byName = {};
  for (const [row, alarm] of ALARMS.entries()) {
    const columns = watched
      .map((name, column) => ({ name, at: row * watched.length + column }))
      .filter(({ at }) => alarms[at])
      .sort((a, b) => blame[b.at] - blame[a.at]);
    if (columns.length) byName[alarm] = [...new Set(columns.map(({ name }) => name))];
  }
  return byName;
}

/** ONNX Runtime gives JavaScript no access to a file's metadata, so this reads it from the bytes. */
function readInfo(bytes) {
  const METADATA_PROPS = 14; // the number of that field in ONNX's ModelProto
  for (const [number, entry] of fields(bytes)) {
    if (number !== METADATA_PROPS) continue;
    const [key, value] = [...fields(entry)].map(([, text]) => new TextDecoder().decode(text));
    if (key === "teb_deploy") return JSON.parse(value);
  }
  throw new Error("This file was not exported by teb-deploy.");
}

/** The number and the bytes of each field of a protobuf message, except those that are integers. */
function* fields(bytes) {
  let at = 0;
  function integer() {
    const byte = bytes[at++];
    return byte >= 128 ? byte - 128 + 128 * integer() : byte;
  }
  while (at < bytes.length) {
    const [tag, length] = [integer(), integer()];
    const hasLength = tag % 8 === 2; // Otherwise, the second integer was the field's value.
    if (hasLength) yield [tag >> 3, bytes.subarray(at, (at += length))];
  }
}
