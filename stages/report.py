"""Draw the plots, and write the metrics and the HTML page."""

import demograft
from stages import stage

SUCCESS = "success {success_rate_any_step:.0%} at any step, {success_rate:.0%} at the end; "
RESULTS = {"iqm_return": "return {:,.1f}", "imitation_error": "imitation error {:.4f}"}

with stage():
    for name, metrics in demograft.report().items():
        success = SUCCESS.format(**metrics) if "success_rate_any_step" in metrics else ""
        found = (form.format(metrics[key]) for key, form in RESULTS.items() if key in metrics)
        print(f"{name}: {success}{'; '.join(found)}")
    print("The report is data/report/index.html")
