// Light or dark: as the system says, unless the person has chosen the other.

import { $ } from "./dom.js";
import { setTheme, theme } from "./memory.js";

function apply() {
  document.documentElement.style.colorScheme = theme() ?? "";
}

$("#theme").addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (theme() ?? system) === "dark" ? "light" : "dark";
  setTheme(next === system ? null : next);
  apply();
});
addEventListener("storage", apply);
apply();
