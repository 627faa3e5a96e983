"""Draw the plots, and write the metrics and the HTML page."""

import demograft
from stages import stage

RESULTS = {
    "success_rate": "success {:.1%} at the end",
    "success_rate_any_step": "success {:.1%} at any step",
    "iqm_return": "return {:,.2f}",
    "imitation_error": "imitation error {:.4f}",
    "episodes": "{:,} episodes",
    "distinct_starts": "{:,} distinct starts",
    "seen_starts": "{:,} episodes start as a demonstration did",
}

with stage():
    for name, metrics in demograft.report().items():
        found = (form.format(metrics[key]) for key, form in RESULTS.items() if key in metrics)
        print(f"{name}: {'; '.join(found)}")
    print("The report is data/report/index.html")
