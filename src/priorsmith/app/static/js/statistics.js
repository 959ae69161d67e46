// Summary statistics of priors as a table.

import { html } from "./dom.js";

/** `rows` maps a label to a prior's statistics, which are [name, formatted value] pairs. */
export function createStatisticsTable(rows) {
  const entries = Object.entries(rows);
  const [[firstLabel, first]] = entries;
  if (!first.length) return null;
  return html(
    "table",
    { class: "statistics" },
    html(
      "tr",
      {},
      firstLabel && html("td"),
      first.map(([name]) => html("th", { scope: "col" }, name)),
    ),
    entries.map(([label, statistics]) =>
      html(
        "tr",
        {},
        label && html("th", { scope: "row" }, label),
        statistics.map(([, value]) => html("td", {}, value === "inf" ? "infinite" : value)),
      ),
    ),
  );
}
