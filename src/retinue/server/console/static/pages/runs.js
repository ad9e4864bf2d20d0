import { styles } from "../dom.js";
import { runList } from "./runs/list.js";
import { runPage } from "./runs/run.js";

await styles("runs");

export default ({ params: [id], query, signal }) => (id ? runPage(id, query, signal) : runList(query, signal));
