// The API key, which lasts as long as the tab.

const STORED = "treekiln.key";
const dialog = document.getElementById("key-dialog");
const input = dialog.querySelector("input");
const forget = document.getElementById("forget-key");
let asking = null;

export const currentKey = () => sessionStorage.getItem(STORED);

/** Resolves to whether a key was entered. Requests that are refused together share one dialog. */
export function askForKey(reason) {
  asking ??= new Promise((resolve) => {
    dialog.querySelector(".problem").textContent = reason;
    dialog.returnValue = "";
    dialog.onclose = () => {
      const wasEntered = dialog.returnValue === "unlock";
      if (wasEntered) sessionStorage.setItem(STORED, input.value.trim());
      forget.hidden = currentKey() === null;
      input.value = "";
      asking = null;
      resolve(wasEntered);
    };
    dialog.showModal();
  });
  return asking;
}

forget.hidden = currentKey() === null;
forget.addEventListener("click", () => {
  sessionStorage.removeItem(STORED);
  location.reload();
});
