// Picking a box widens it to the whole view. Its ancestors stay above it, to go back by.

enliven.flame = (section) => {
  const view = section.querySelector(".boxes");
  const boxes = [...view.children].map((button) => {
    const [left, width] = ["--left", "--width"].map((it) => Number(button.style.getPropertyValue(it)));
    return { button, left, width };
  });

  function widen({ left, width }) {
    view.style.setProperty("--from", left);
    view.style.setProperty("--span", width);
    for (const box of boxes) {
      const overlap = Math.min(box.left + box.width, left + width) - Math.max(box.left, left);
      box.button.hidden = overlap < Math.min(box.width, width) / 2;
    }
  }

  for (const box of boxes) box.button.addEventListener("click", () => widen(box));
  view.addEventListener("keydown", (event) => event.key === "Escape" && widen(boxes[0]));
};
