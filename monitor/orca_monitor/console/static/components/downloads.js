// The card that exports training data, and states what an export omitted.

import { buildApiUrl, getJson } from "../api.js";
import { createCard, createDownloadLink, createElement, setChildren } from "../dom.js";

/** `resource` is "reviews" or "notes", and `tableName` labels its CSV file. */
export function renderExportCard({ title, summary, command, resource, tableName, query }) {
  const omissions = createElement(".error", { role: "status" });
  async function showOmissions() {
    const sentences = await getJson(`${resource}/omissions`, query);
    setChildren(
      omissions,
      sentences.map((sentence) => createElement("p", sentence)),
    );
  }
  const links = [
    createDownloadLink(buildApiUrl(`${resource}.zip`, query), `${tableName} and clips`),
    createDownloadLink(buildApiUrl(`${resource}.csv`, query), `${tableName} only`),
  ];
  for (const link of links) link.addEventListener("click", showOmissions);
  return createCard(
    title,
    summary,
    createElement("p.muted", "Unpack the archive, then run ", createElement("code", command)),
    createElement(".buttons", links),
    omissions,
  );
}
