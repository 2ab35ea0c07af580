// Whatever comes from a user or the model enters the page as a text node, and never as markup.
"use strict";

const NUMBER = /^-?\d+(\.\d+)?$/;
const GROUPED = /^-?[1-9]\d{0,2}\.\d{3}$/; // The point may mark thousands, so the server decides.
const PREVIEW_LINES = 11;
const byId = (id) => document.getElementById(id);

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

const alerts = (texts) => texts.map((text) => element("p", { className: "alert" }, text));

async function predict(body, headers) {
  const query = new URLSearchParams();
  if (byId("interval")?.value.trim()) query.set("interval", byId("interval").value);
  if (byId("explain")?.checked) query.set("explain", "true");
  if (byId("key")) headers.Authorization = `Bearer ${byId("key").value.trim()}`;
  const response = await fetch(`predict?${query}`, { method: "POST", body, headers }).catch(() => {
    throw new Error("The request did not reach the server. Check that it still runs.");
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => ({}));
  throw new Error(failure.error ?? `The server answered with the status ${response.status}.`);
}

function cell({ value, defaultValue, dataset }) {
  const unclear = GROUPED.test(value) && value !== defaultValue;
  if (dataset.kind === "number" && NUMBER.test(value) && !unclear) return Number(value);
  if (dataset.kind !== "array") return value;
  try {
    return JSON.parse(value);
  } catch {
    throw new Error(`${dataset.name || "The row"} must be numbers in JSON, such as [1, 2.5].`);
  }
}

function shown(value) {
  const rounded = typeof value === "number" && !Number.isInteger(value);
  return String(rounded ? Number(value.toPrecision(6)) : value);
}

async function answerRow(form) {
  const cells = [...form.querySelectorAll("[data-name]")].map((f) => [f.dataset.name, cell(f)]);
  const row = cells[0][0] ? Object.fromEntries(cells) : cells[0][1];
  const response = await predict(JSON.stringify([row]), { "Content-Type": "application/json" });
  const { predictions, warnings } = await response.json();
  const lines = Object.entries(predictions[0]).map(([name, value]) =>
    element("tr", {}, element("td", {}, name), element("td", {}, shown(value))),
  );
  return [...alerts(warnings), element("table", {}, ...lines)];
}

async function answerUpload(form) {
  const files = new FormData();
  for (const file of byId("files").files) files.append("file", file);
  const response = await predict(files, { Accept: "text/csv" });
  const csv = await response.blob();
  const lines = (await csv.text()).trimEnd().split("\n", PREVIEW_LINES + 1);
  if (lines.length > PREVIEW_LINES) lines[PREVIEW_LINES] = "…";
  URL.revokeObjectURL(form.dataset.download ?? "");
  const href = (form.dataset.download = URL.createObjectURL(csv));
  return [
    ...alerts(JSON.parse(response.headers.get("NNFrame-Warnings"))),
    element("a", { href, download: "predictions.csv" }, "Download predictions.csv"),
    element("pre", {}, lines.join("\n")),
  ];
}

for (const [id, answer] of [["row", answerRow], ["upload", answerUpload]]) {
  byId(id)?.addEventListener("submit", async (event) => {
    event.preventDefault();
    const form = event.target;
    const [button, result] = [form.querySelector("button"), form.querySelector(".result")];
    button.disabled = true;
    result.replaceChildren();
    result.append(...(await answer(form).catch((error) => alerts([error.message]))));
    button.disabled = false;
  });
}
