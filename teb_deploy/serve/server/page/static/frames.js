// The last frame, and the two forecasts of it.

import { $ } from "./dom.js";

function paint(canvas, rows) {
  Object.assign(canvas, { width: rows[0].length, height: rows.length });
  const pixels = rows.flat().flatMap(([red, green = red, blue = red]) => [red, green, blue, 255]);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(pixels), canvas.width), 0, 0);
}

export function showFrames(frames) {
  $("#frames").hidden = !frames?.observed;
  for (const canvas of $("#frames").querySelectorAll("canvas")) {
    const rows = frames?.[canvas.dataset.frame];
    canvas.parentElement.hidden = !rows;
    if (rows) paint(canvas, rows);
  }
}
