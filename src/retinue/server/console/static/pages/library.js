// Agents, teams and workflows: #/library lists them, and #/library/KIND/NAME is one.

import { styles } from "../dom.js";
import { loadLibrary } from "./library/data.js";
import { detailPage } from "./library/detail.js";
import { listPage } from "./library/list.js";

await styles("library");

export default async function library({ params: [kind, name], query, signal }) {
  const everything = await loadLibrary(signal);
  return name ? detailPage(everything, kind, name, query, signal) : listPage(everything, kind, query);
}
