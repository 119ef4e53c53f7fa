// The page reads the same without this: it adds the filter and the copy buttons.
const all = (selector) => [...document.querySelectorAll(selector)];

for (const button of all(".command button")) {
  button.hidden = false;
  button.onclick = async () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // Over plain HTTP there is no clipboard.
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}

for (const filter of all("#failures input")) {
  const failures = all(".failure").map((element) => {
    const parts = [...element.querySelectorAll("summary, .where")];
    return [element, parts.map((part) => part.textContent).join(" ").toLowerCase()];
  });
  filter.hidden = false;
  filter.oninput = () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const [element, text] of failures) {
      element.hidden = !words.every((word) => text.includes(word));
    }
    document.querySelector(".nothing").hidden = failures.some(([element]) => !element.hidden);
  };
}

function unfold(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}
addEventListener("click", (event) => unfold(event.target.closest("a")?.hash ?? ""));
unfold(location.hash);
