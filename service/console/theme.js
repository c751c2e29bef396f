// Light or dark: the system's choice, until the user makes one.

const COLOURS = [
  "surface",
  "line",
  "outline",
  "text",
  "muted",
  "faint",
  "ember",
  "teal",
  "violet",
  "green",
  "gold",
  "red",
];
const STORED = "treekiln.theme";
const root = document.documentElement;
const button = document.getElementById("theme");
const system = matchMedia("(prefers-color-scheme: dark)");

/** The style sheet's colours as they are now, for drawing on a canvas. It fires "change" on `themes`. */
export const palette = {};
export const themes = new EventTarget();

function apply() {
  root.dataset.theme = localStorage.getItem(STORED) ?? (system.matches ? "dark" : "light");
  button.textContent = root.dataset.theme === "dark" ? "Light theme" : "Dark theme";
  for (const name of COLOURS) {
    button.style.color = `var(--${name})`; // Only a real property resolves light-dark().
    palette[name] = getComputedStyle(button).color;
  }
  button.style.color = "";
  themes.dispatchEvent(new Event("change"));
}

button.addEventListener("click", () => {
  localStorage.setItem(STORED, root.dataset.theme === "dark" ? "light" : "dark");
  apply();
});
system.addEventListener("change", apply);
apply();
