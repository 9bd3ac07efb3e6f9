enableThemeSwitch();
await Promise.all([...document.querySelectorAll("section")].map((it) => enliven[it.className]?.(it)));
document.documentElement.dataset.ready = "";
