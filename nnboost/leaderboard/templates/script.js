// Pointing at a contender anywhere picks it out in the charts of its data set.
for (const set of document.querySelectorAll(".set")) {
  const pickOut = (title) => {
    for (const mark of set.querySelectorAll("[data-entry]")) {
      mark.classList.toggle("dimmed", Boolean(title) && mark.dataset.entry !== title);
    }
  };
  set.addEventListener("pointerover", (event) =>
    pickOut(event.target.closest("[data-entry]")?.dataset.entry));
  set.addEventListener("pointerleave", () => pickOut());
}

for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", async () => {
    const code = button.nextElementSibling;
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
  });
}

for (const link of document.querySelectorAll(".ratios a")) {
  link.addEventListener("click", () => (document.querySelector(link.hash).open = true));
}
