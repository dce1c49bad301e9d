// The page does not know where it will be served, so the commands take the address from the browser.
const address = `${location.protocol}//${location.host}${location.pathname.replace(/\/[^/]*$/, "")}`;
const quoted = /^[\w@%+=:,./-]+$/.test(address) ? address : `'${address.replaceAll("'", "%27")}'`;
for (const place of document.querySelectorAll("var")) place.textContent = quoted;

for (const button of document.querySelectorAll("button")) {
  button.hidden = false;
  button.onclick = () => {
    // navigator.clipboard is missing on plain HTTP, which is how most clusters serve a channel.
    getSelection().selectAllChildren(button.previousElementSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}

const form = document.querySelector("form");
if (form) {
  const rows = [...document.querySelectorAll("tbody tr")];
  const choices = [...form.querySelectorAll("select")];
  const value = (row, choice) => row.querySelector(`[data-axis=${choice.name}]`).textContent;
  for (const choice of choices) {
    for (const text of new Set(rows.map((row) => value(row, choice)))) choice.add(new Option(text));
  }
  form.onchange = () => {
    for (const row of rows) row.hidden = choices.some((choice) => choice.value && choice.value !== value(row, choice));
    form.querySelector("output").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} builds`;
  };
  form.onchange();
  form.hidden = false;
}
