// The form for a new schedule.

import { post, session } from "../../api.js";
import { ask, field, input, select, textarea } from "../../forms.js";
import { refresh, toast } from "../../ui.js";
import { filled, jsonInput, more, nameField, pair, targetFields } from "../integrations/parts.js";
import { timingFields } from "./timing.js";

export const OVERLAP = { skip: "Skip the tick", queue: "Queue the tick", allow: "Run both", replace: "Cancel the earlier run" };
export const MISSED = { latest: "Run the latest tick", all: "Run every missed tick", skip: "Wait for the next tick" };

export async function addSchedule() {
  const fields = [
    pair(nameField("morning-report"), await targetFields({ onlyPublic: !session.isOperator })),
    field("Input", textarea("input", { rows: 2 }), "What each run is told. Only a workflow can do without."),
    timingFields(),
    more("More options",
      pair(
        field("If a run is still going", select("overlap", Object.entries(OVERLAP))),
        field("After downtime", select("missed", Object.entries(MISSED)))),
      field("Params", jsonInput("params", '{"region": "Iberia"}'), "As JSON."),
      field("Context", jsonInput("context"), "As JSON."),
      !session.me.user && field("User", input("user"), "Whose runs these are, if anybody's.")),
  ];
  const submit = (values) => post("v1/schedules", { tenant: session.tenant, ...filled(values, { params: "Params", context: "Context" }) });
  const added = await ask("Add a schedule", fields, "Add", submit);
  if (!added) return;
  toast(`Added ${added.name}.`);
  refresh();
}
