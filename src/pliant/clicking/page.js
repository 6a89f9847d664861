// Marks are in the pixels of the full-size frame: [x, y] for a click, and [x0, y0, x1, y1] for a box.
const TINTS = { object: "#ffd700", hand: "#ff3cc8", corners: "#00c8ff" };
const HINTS = {
  object: "Drag a box around the object, or click on it. More clicks add the parts that its mask misses.",
  hand: "Click once on each hand.",
  corners: "Click the four corners of a rectangle that lies flat on the table, in any order.",
};
// Screen pixels that the pointer must travel to make a box.
const DRAG = 6;

const find = (selector) => document.querySelector(selector);
const canvas = find("canvas");
const context = canvas.getContext("2d");
const start = await (await fetch("start.json")).json();
const frame = await createImageBitmap(await (await fetch("frame.png")).blob());
const marks = { object: start.object, hand: start.hand, corners: [] };
const mode = () => find("#tools").elements.mode.value;
let masks = null;
let drag = null;
let latestRequest = 0;

function say(text, isError = false) {
  find("#status").textContent = text;
  find("#status").className = isError ? "error" : "";
}

function draw() {
  const zoom = canvas.width / start.size[0];
  context.drawImage(frame, 0, 0);
  if (masks) context.drawImage(masks, 0, 0);
  context.lineWidth = 2;
  for (const [kind, own] of Object.entries(marks)) {
    for (const mark of drag?.box && kind === mode() ? [...own, drag.box] : own) {
      const [x, y, right, bottom] = mark.map((value) => (value + 0.5) * zoom);
      context.strokeStyle = TINTS[kind];
      context.beginPath();
      if (mark.length === 4) context.rect(x, y, right - x, bottom - y);
      else context.arc(x, y, 6, 0, 2 * Math.PI);
      context.stroke();
    }
  }
}

function pixelOf(event) {
  const shown = canvas.getBoundingClientRect();
  const shares = [(event.clientX - shown.left) / shown.width, (event.clientY - shown.top) / shown.height];
  return shares.map((share, axis) => Math.min(Math.max(share * start.size[axis] - 0.5, 0), start.size[axis] - 1));
}

function post(path) {
  const rectangle = find("#paper").value || [find("#long").value / 100, find("#short").value / 100];
  return fetch(path, { method: "POST", body: JSON.stringify({ ...marks, rectangle }) });
}

async function updateMasks() {
  const request = ++latestRequest;
  say("Finding the masks...");
  const response = await post("masks");
  const result = response.ok ? await createImageBitmap(await response.blob()) : await response.text();
  // A later click has made this answer stale.
  if (request !== latestRequest) return;
  masks = response.ok ? result : null;
  say(response.ok ? HINTS[mode()] : result, !response.ok);
  draw();
}

function changed() {
  draw();
  if (mode() !== "corners") updateMasks();
}

canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  drag = { from: pixelOf(event), screen: [event.clientX, event.clientY] };
};
canvas.onpointermove = (event) => {
  if (!drag || mode() !== "object") return;
  const isBox = Math.min(Math.abs(event.clientX - drag.screen[0]), Math.abs(event.clientY - drag.screen[1])) > DRAG;
  drag.box = isBox ? [...drag.from, ...pixelOf(event)] : null;
  draw();
};
canvas.onpointerup = () => {
  if (!drag) return;
  // A new box replaces the old one, and a fifth corner replaces the first.
  const kept = marks[mode()].filter((mark) => !(drag.box && mark.length === 4));
  marks[mode()] = [...(mode() === "corners" ? kept.slice(-3) : kept), drag.box ?? drag.from];
  drag = null;
  changed();
};
find("#tools").onsubmit = (event) => event.preventDefault();
find("#tools").onchange = () => {
  find("#sides").hidden = find("#paper").value !== "";
  say(HINTS[mode()]);
};
find("#undo").onclick = () => {
  marks[mode()].pop();
  changed();
};
find("#done").onclick = async () => {
  const response = await post("done");
  if (!response.ok) return say(await response.text(), true);
  latestRequest++;
  find("#tools").hidden = true;
  canvas.style.pointerEvents = "none";
  say("Done. You can close this page, and go back to the terminal.");
};

[canvas.width, canvas.height] = [frame.width, frame.height];
for (const element of document.querySelectorAll(".scale")) element.hidden = !start.needsScale;
say(HINTS.object);
draw();
if (marks.object.length || marks.hand.length) updateMasks();
