// User-supplied text is inserted only as text nodes, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const { coordinates, locations, legends, media } = data;
const COORDINATE_SCALE = 2000, MAX_IMAGE_WIDTH = 300, MAX_LEGEND_ENTRIES = 200;
const MARGIN_PX = 14, HIT_RADIUS_PX = 14;
const player = new Audio();
let playingButton = null;

const createElement = (tag, props = {}) => Object.assign(document.createElement(tag), props);
const getName = (key, index) => legends[key].names[legends[key].indices[index]];

function stopPlayback() {
  player.pause();
  playingButton?.classList.remove("playing");
  playingButton = null;
}

function togglePlayback(index, button) {
  const wasPlaying = playingButton === button;
  stopPlayback();
  if (wasPlaying) return;
  playingButton = button;
  button.classList.add("playing");
  player.src = media[index][1];
  player.play().catch(() => {}); // Another click may abort playback.
}
player.onended = stopPlayback;

function renderFigure(figure, index, ...headings) {
  const caption = createElement("figcaption");
  for (const text of [...headings, getName("type", index)]) {
    if (text) caption.append(createElement("b", { textContent: text }));
  }
  caption.append(locations[index]);
  figure.replaceChildren(caption);
  if (!media[index]) return figure;
  const image = createElement("img", { alt: `Play ${locations[index]}`, src: media[index][0] });
  image.onload = () => (image.style.width = `${(100 * image.naturalWidth) / MAX_IMAGE_WIDTH}%`);
  const button = createElement("button", { type: "button" });
  button.onclick = () => togglePlayback(index, button);
  button.append(image);
  figure.prepend(button);
  return figure;
}

for (const figure of document.querySelectorAll("figure[data-index]")) {
  renderFigure(figure, figure.dataset.index);
}

const canvas = document.querySelector("#map canvas");
const context = canvas.getContext("2d", { willReadFrequently: true });
const colorSelect = document.querySelector("#map select");
const selectionPanel = document.getElementById("selected");
const radius = Math.max(1.3, Math.min(5, 90 / Math.sqrt(coordinates.length)));
const allHaveMedia = Object.keys(media).length === coordinates.length;
let mapImage = null, selectedIndex = null, width = 0, height = 0;

function getPixel(index) {
  const [x, y] = coordinates[index].map((value) => value / COORDINATE_SCALE);
  return [MARGIN_PX + x * (width - 2 * MARGIN_PX), MARGIN_PX + y * (height - 2 * MARGIN_PX)];
}

function traceCircle(index, size) {
  context.beginPath();
  context.arc(...getPixel(index), size, 0, 2 * Math.PI);
}

function drawMap() {
  if (!canvas.clientWidth) return;
  const { colors, indices } = legends[colorSelect.value];
  [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  context.scale(devicePixelRatio, devicePixelRatio);
  context.strokeStyle = "white";
  for (const hasMedia of [false, true]) {
    context.globalAlpha = hasMedia ? 1 : 0.5;
    coordinates.forEach((_, index) => {
      if (hasMedia !== (index in media)) return;
      context.fillStyle = colors[indices[index]] ?? "#b8bec5";
      traceCircle(index, hasMedia && !allHaveMedia ? radius + 2 : radius);
      context.fill();
      if (hasMedia) context.stroke();
    });
  }
  mapImage = context.getImageData(0, 0, canvas.width, canvas.height);
  drawSelection();
}

function drawSelection() {
  context.putImageData(mapImage, 0, 0);
  Object.assign(context, { strokeStyle: "black", lineWidth: 2 });
  traceCircle(selectedIndex, radius + 5);
  context.stroke();
}

function renderLegend() {
  const { names, colors } = legends[colorSelect.value];
  const entries = names.slice(0, MAX_LEGEND_ENTRIES).map((name, index) => {
    const isLink = colorSelect.value === "cluster";
    const entry = isLink ? createElement("a", { href: `#${name}` }) : createElement("span");
    const style = `background: ${colors[index]}`;
    entry.append(createElement("i", { className: "dot", style }), name);
    return entry;
  });
  document.getElementById("legend").replaceChildren(...entries);
}

function selectCall(index) {
  selectedIndex = index;
  const figure = renderFigure(createElement("figure"), index, getName("cluster", index));
  selectionPanel.replaceChildren(figure);
}

// A call with audio takes priority over nearer ones without.
function selectNearestCall(event) {
  let bestIndex = null, minCost = Infinity;
  coordinates.forEach((_, index) => {
    const [x, y] = getPixel(index);
    const distance = Math.hypot(x - event.offsetX, y - event.offsetY);
    const cost = distance + (index in media ? 0 : HIT_RADIUS_PX);
    if (distance <= HIT_RADIUS_PX && cost < minCost) [bestIndex, minCost] = [index, cost];
  });
  canvas.style.cursor = bestIndex === null ? "" : "pointer";
  if (bestIndex !== null && bestIndex !== selectedIndex) {
    selectCall(bestIndex);
    drawSelection();
  }
  return bestIndex !== null;
}

canvas.onpointermove = selectNearestCall;
canvas.onclick = (event) =>
  selectNearestCall(event) && selectionPanel.querySelector("button")?.click();
colorSelect.onchange = () => [drawMap(), renderLegend()];
selectCall(Number(document.querySelector("figure[data-index]").dataset.index));
renderLegend();
new ResizeObserver(drawMap).observe(canvas);
