// A model's Markdown as elements. HTML in it stays text, and an image is shown as a link, so nothing is fetched.

import { h } from "./dom.js";

const DEEPEST = 8;
const FENCE = /^\s*(`{3,}|~{3,})/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}(-{3,}|\*{3,}|_{3,}) *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}([-*+]|\d{1,9}[.)]) +/;
const DIVIDER = /^(?=.*\|)(?=.*-)[ |:-]+$/;
// Each span is bounded, so that text full of openers costs no more than its length.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /`(?<code>[^`\n]{1,1000})`/,
    /(?<image>!?)\[(?<label>[^\][\n]{0,300})\]\((?<href>[^\s()]{1,2000})\)/,
    /\*\*(?<strong>\S(?:.{0,1000}?\S)??)\*\*/,
    /~~(?<del>[^~\n]{1,1000})~~/,
    /\*(?<em>[^\s*](?:[^*\n]{0,1000}[^\s*])?)\*/,
    /\b_(?<under>[^_\n]{1,1000})_\b/,
  ]
    .map((each) => each.source)
    .join("|"),
  "g",
);

export const markdown = (text) => h("div.markdown", blocks(text.split(/\r?\n/), 0));

function blocks(lines, depth) {
  if (depth > DEEPEST) return h("p", lines.join("\n"));
  const out = [];
  let at = 0;
  const take = (wanted) => {
    const from = at;
    while (at < lines.length && wanted(lines[at])) at++;
    return lines.slice(from, at);
  };
  const isTable = () => lines[at].includes("|") && DIVIDER.test(lines[at + 1] ?? "");
  const opens = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((each) => each.test(line)) || isTable();
  while (at < lines.length) {
    const line = lines[at];
    let found;
    if (!line.trim()) at++;
    else if ((found = FENCE.exec(line))) {
      at++;
      out.push(h("pre.code", { tabindex: 0 }, take((each) => !each.trim().startsWith(found[1])).join("\n")));
      at++;
    } else if ((found = HEADING.exec(line))) out.push(h("p.heading", { "data-level": found[1].length }, spans(found[2]))), at++;
    else if (RULE.test(line)) out.push(h("hr")), at++;
    else if (QUOTE.test(line)) out.push(h("blockquote", blocks(take((each) => QUOTE.test(each)).map((each) => each.replace(QUOTE, "")), depth + 1)));
    else if ((found = ITEM.exec(line))) {
      const start = parseInt(found[1]);
      const items = [];
      while ((found = ITEM.exec(lines[at] ?? "")) && isNaN(parseInt(found[1])) === isNaN(start)) {
        const [first, indent] = [lines[at++].slice(found[0].length), new RegExp(`^ {1,${found[0].length}}`)];
        const rest = take((each) => !each.trim() || each.startsWith("  ")).map((each) => each.replace(indent, ""));
        items.push(h("li", blocks([first, ...rest], depth + 1)));
      }
      out.push(isNaN(start) ? h("ul", items) : h("ol", { start }, items));
    } else if (isTable()) {
      at += 2;
      const row = (text, cell) => h("tr", text.trim().replace(/^\||\|$/g, "").split("|").map((each) => h(cell, spans(each.trim()))));
      out.push(h("div.scroll", { tabindex: 0 }, h("table", h("thead", row(line, "th")), h("tbody", take((each) => each.includes("|")).map((each) => row(each, "td"))))));
    } else {
      at++;
      out.push(h("p", spans([line, ...take((each) => each.trim() && !opens(each))].join("\n"))));
    }
  }
  return out;
}

function spans(text, depth = 0) {
  if (depth > DEEPEST) return text;
  const out = [];
  let from = 0;
  for (const found of text.matchAll(SPAN)) {
    const { escaped, code, image, label, href, strong, del, em, under } = found.groups;
    out.push(text.slice(from, found.index));
    from = found.index + found[0].length;
    if (escaped) out.push(escaped);
    else if (code) out.push(h("code", code));
    else if (!href) out.push(h(strong ? "strong" : del ? "del" : "em", spans(strong ?? del ?? em ?? under, depth + 1)));
    else if (!/^(https?:\/\/|mailto:)/i.test(href)) out.push(found[0]);
    else out.push(h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, image ? `Image: ${label || href}` : label || href));
  }
  return [...out, text.slice(from)];
}
