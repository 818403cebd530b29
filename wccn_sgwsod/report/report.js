"use strict";
// Names and tags only ever become text nodes or attribute values, never markup.

const PAGE_SIZE = 60;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
let page = 0;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// One entry for each tag of each image.
const entries = data.images.flatMap((image, number) =>
  [...new Set(image.boxes.map(([tag]) => tag))].map((tag) => {
    const boxes = image.boxes.filter((box) => box[0] === tag);
    return { image, number, tag, boxes, score: Math.max(...boxes.map((box) => box[1])) };
  }),
);

function showCounts() {
  const boxCount = (some) => some.reduce((total, entry) => total + entry.boxes.length, 0);
  const negatives = data.images.filter((image) => !image.boxes.length).length;
  byId("totals").textContent =
    `Images: ${data.images.length}, of which ${negatives} have no tag. Classes: ${data.classes.length}. ` +
    `Boxes: ${boxCount(entries)}, all drawn by the model from the tags alone.`;
  const byClass = data.classes.map(() => []);
  entries.forEach((entry) => byClass[entry.tag].push(entry));
  byClass.forEach((own, tag) => {
    const median = own.map((entry) => entry.score).sort((a, b) => a - b)[own.length >> 1];
    const choose = () => {
      byId("class").value = tag;
      turnTo(0);
      byId("boxes").scrollIntoView();
      byId("class").focus();
    };
    const cells = [make("button", { onclick: choose }, data.classes[tag]), own.length, boxCount(own), median?.toFixed(2) ?? ""];
    byId("counts").append(make("tr", {}, ...cells.map((cell) => make("td", {}, cell))));
    byId("class").append(new Option(data.classes[tag], tag));
  });
}

function curve(name, points) {
  const svg = (tag, attributes) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([key, value]) => element.setAttribute(key, value));
    return element;
  };
  const [first, last] = [points[0], points.at(-1)];
  const top = Math.max(...points.map(([, loss]) => loss)) || 1;
  const line = [first, ...points].map(([step, loss]) => `${(step - first[0]) / (last[0] - first[0] || 1)},${1 - loss / top}`);
  const plot = svg("svg", { viewBox: "-0.02 -0.02 1.04 1.02", preserveAspectRatio: "none", "aria-hidden": true });
  plot.append(svg("polyline", { points: line.join(" ") }));
  const text = `${name}: ${first[1].toPrecision(2)} to ${last[1].toPrecision(2)}\nsteps ${first[0] + 1} to ${last[0] + 1}`;
  return make("figure", {}, plot, make("figcaption", {}, text));
}

function picture({ image, number, tag, boxes, score }) {
  const frame = make("span", { className: "picture" }, make("img", { loading: "lazy", alt: "", src: `${data.pictures}/${number}.jpg` }));
  frame.style.setProperty("--shape", image.width / image.height);
  if (data.hasMaps) {
    frame.append(make("img", { className: "map", loading: "lazy", alt: "", src: `${data.pictures}/${number}-${tag}.png` }));
  }
  for (const [, boxScore, x0, y0, x1, y1] of boxes) {
    const box = make("span", { className: "box", ariaHidden: true }, make("span", {}, boxScore.toFixed(2)));
    Object.assign(box.style, { left: `${x0}%`, top: `${y0}%`, width: `${x1 - x0}%`, height: `${y1 - y0}%` });
    frame.append(box);
  }
  return [frame, make("span", { className: "caption" }, make("b", {}, data.classes[tag]), ` ${score.toFixed(2)} `, make("bdi", {}, image.name))];
}

function enlarge(entry) {
  byId("large").replaceChildren(...picture(entry), make("button", { onclick: () => byId("large").close() }, "Close (Esc)"));
  byId("large").showModal();
}

function turnTo(wanted) {
  const [tag, from, to, order] = ["class", "from", "to", "order"].map((id) => byId(id).value);
  const chosen = entries
    .filter((entry) => (tag === "" || entry.tag === +tag) && entry.score >= +from && entry.score <= +(to || 1))
    .sort((a, b) => order * (a.score - b.score));
  const lastPage = Math.max(0, Math.ceil(chosen.length / PAGE_SIZE) - 1);
  page = Math.min(Math.max(wanted, 0), lastPage);
  const shown = chosen.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  const hadFocus = byId("gallery").contains(document.activeElement);
  byId("gallery").replaceChildren(
    ...shown.map((entry) => make("button", { className: "card", onclick: () => enlarge(entry) }, ...picture(entry))),
  );
  byId("shown").textContent = shown.length
    ? `${page * PAGE_SIZE + 1} to ${page * PAGE_SIZE + shown.length} of ${chosen.length}`
    : "Nothing matches.";
  byId("previous").ariaDisabled = page === 0;
  byId("next").ariaDisabled = page === lastPage;
  if (hadFocus) byId("gallery").firstChild?.focus();
}

function step(pages) {
  turnTo(page + pages);
  byId("boxes").scrollIntoView();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, input[type=number]")) return;
  const shortcut = { m: "maps", n: "next", p: "previous" }[event.key.toLowerCase()];
  if (shortcut) byId(shortcut).click();
  const cards = [...byId("gallery").children];
  const columns = getComputedStyle(byId("gallery")).gridTemplateColumns.split(" ").length;
  const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (move && cards.includes(event.target)) {
    event.preventDefault();
    cards[cards.indexOf(event.target) + move]?.focus();
  }
}

showCounts();
byId("curves").append(...data.curves.map(([name, points]) => curve(name, points)));
byId("maps-label").hidden = !data.hasMaps;
byId("maps").onchange = () => document.body.classList.toggle("with-maps", byId("maps").checked);
for (const id of ["class", "from", "to", "order"]) byId(id).oninput = () => turnTo(0);
byId("filters").onsubmit = (event) => event.preventDefault();
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
document.addEventListener("keydown", onKey);
turnTo(0);
