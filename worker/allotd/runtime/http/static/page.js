// Keeps the page current while it is in view.

import { ask, repeat } from "./api.js";
import { showFailures } from "./failures.js";
import { refreshGroups, scaleGroupsTo } from "./groups.js";
import { showHolds } from "./holds.js";
import { refreshMap } from "./map.js";
import { showReasons, showTotals } from "./overview.js";
import { refreshPanel } from "./panel.js";
import { showRentals } from "./rentals.js";
import { showTenants } from "./tenants.js";
import { refreshUsage } from "./usage.js";
import { checkWorker, noteFailedReading, noteReading } from "./worker.js";

const CHECK_MS = 2000;
const REFRESH_MS = 5000;

async function refresh() {
  try {
    const { summary, reasons, failures, holds, tenants, rented, templates } = await ask("overview");
    showTotals(summary);
    showReasons(reasons);
    showFailures(failures);
    showHolds(holds);
    showRentals(rented, templates);
    showTenants(tenants);
    scaleGroupsTo(summary);
    await Promise.all([refreshGroups(), refreshMap(), refreshUsage()]);
    noteReading(summary);
  } catch (error) {
    noteFailedReading(error);
  }
}

await checkWorker();
repeat(checkWorker, CHECK_MS);
repeat(refresh, REFRESH_MS);
repeat(refreshPanel, REFRESH_MS); // by itself, because a search of a large pool may take a while
