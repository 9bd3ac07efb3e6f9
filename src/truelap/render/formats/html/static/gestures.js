// What the pointer, the keys and the tools do to a timeline.

const ZOOM_STEP = 2;
const PAN_STEP = 120;
const CLICK_SLOP = 4;

enliven.timeline = async (section) => {
  const timeline = new Timeline(section, new VisibleSpans(await unpack(section)));
  followPointer(timeline);
  followKeys(timeline);
  followTools(timeline);
  followSearch(timeline);
};

function followPointer(timeline) {
  const { canvas, visible, stage } = timeline;
  const under = (event) => timeline.spanAt(event.offsetX, event.offsetY);
  const pointers = new Map();
  let travelled = 0;

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    travelled = 0;
  });
  canvas.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    const span = before ? NONE : under(event);
    canvas.style.cursor = before ? "grabbing" : span === NONE ? "grab" : "pointer";
    showTip(visible, span, event);
    if (!before) return;
    pointers.set(event.pointerId, event);
    const [dx, dy] = [before.clientX - event.clientX, before.clientY - event.clientY];
    const other = [...pointers.values()].find((it) => it !== event);
    travelled += Math.abs(dx) + Math.abs(dy);
    if (other) {
      const apart = (it) => Math.max(Math.abs(it.clientX - other.clientX), 20);
      timeline.zoom(apart(event) / apart(before), timeline.timeAt(other.clientX - canvas.getBoundingClientRect().left));
    } else {
      timeline.pan(dx);
      stage.scrollTop += dy;
    }
  });
  canvas.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("pointerleave", (event) => showTip(visible, NONE, event));
  canvas.addEventListener("click", (event) => travelled <= CLICK_SLOP && timeline.pick(under(event)));
  canvas.addEventListener("dblclick", () => timeline.story && timeline.frame([timeline.story.span]));

  // A plain turn of the wheel is left to scroll the page. A trackpad's pinch arrives with Ctrl.
  const onWheel = (event) => {
    if (event.ctrlKey || event.metaKey) {
      timeline.zoom(Math.exp(-Math.max(-50, Math.min(event.deltaY, 50)) / 100), timeline.timeAt(event.offsetX));
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      timeline.pan(event.deltaX || event.deltaY);
    } else {
      return;
    }
    event.preventDefault();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}

function followKeys(timeline) {
  const { visible } = timeline;

  function along(direction) {
    if (!timeline.story) return timeline.pan(direction * PAN_STEP);
    const next = timeline.story.span + direction;
    const { first, stop } = visible.tierOf(timeline.story.span);
    if (next >= first && next < stop) timeline.reveal(next);
  }

  function across(direction) {
    const span = timeline.story?.span;
    const tiers = timeline.shown.filter(({ first, stop }) => first < stop);
    const tier = tiers[span === undefined ? 0 : tiers.indexOf(visible.tierOf(span)) + direction];
    const time = span === undefined ? timeline.from : (visible.start[span] + visible.end[span]) / 2;
    if (tier) timeline.reveal(visible.nearest(tier, time));
  }

  const zoomIn = () => timeline.zoom(ZOOM_STEP);
  const zoomOut = () => timeline.zoom(1 / ZOOM_STEP);
  const frame = () => timeline.story && timeline.frame(timeline.story.spans);
  const actions = {
    ...{ w: zoomIn, "+": zoomIn, "=": zoomIn, s: zoomOut, "-": zoomOut, f: frame, enter: frame },
    0: () => timeline.look(0, visible.length),
    a: () => timeline.pan(-PAN_STEP),
    d: () => timeline.pan(PAN_STEP),
    arrowleft: () => along(-1),
    arrowright: () => along(1),
    arrowup: () => across(-1),
    arrowdown: () => across(1),
    escape: () => timeline.pick(NONE),
  };
  timeline.canvas.addEventListener("keydown", (event) => {
    const action = actions[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}

function followTools(timeline) {
  const { visible, section } = timeline;
  const tell = (span) => {
    section.querySelector("input").value = "";
    section.querySelector("input").dispatchEvent(new Event("input"));
    timeline.reveal(span);
    timeline.frame(timeline.story.spans);
  };
  const actions = {
    in: () => timeline.zoom(ZOOM_STEP),
    out: () => timeline.zoom(1 / ZOOM_STEP),
    all: () => timeline.look(0, visible.length),
    longest: () => tell(visible.longestWait()),
  };
  for (const button of section.querySelectorAll("[data-action]")) {
    button.addEventListener("click", actions[button.dataset.action]);
  }
  section.querySelector("select")?.addEventListener("change", (event) => timeline.showRank(event.target.value));
  // Links to spans come and go, in the inspector and in the table of waits.
  document.addEventListener("click", ({ target }) => {
    if (!target.dataset?.span) return;
    if (!section.contains(target)) section.scrollIntoView();
    tell(Number(target.dataset.span));
    timeline.canvas.focus({ preventScroll: true });
  });
}

function followSearch(timeline) {
  const input = timeline.section.querySelector("input");
  const status = timeline.section.querySelector(".matches");
  let [found, place] = [[], NONE];

  input.addEventListener("input", () => {
    [found, place] = [input.value ? timeline.visible.search(input.value) : [], NONE];
    timeline.matches = input.value ? Int32Array.from(found).sort() : null;
    status.textContent = input.value ? counted(found.length, "match", "matches") : "";
    timeline.pick(NONE);
  });
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !found.length) return;
    place = event.shiftKey ? (Math.max(place, 0) || found.length) - 1 : (place + 1) % found.length;
    status.textContent = `${(place + 1).toLocaleString("en")} of ${counted(found.length, "match", "matches")}, longest first`;
    timeline.reveal(found[place]);
    timeline.frame([found[place]]);
    timeline.zoom(1 / 3);
  });
}
