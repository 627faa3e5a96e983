"""Draw the plots, and write the metrics and the HTML page."""

import demograft
from stages import stage

SUCCESS = "success {success_rate_any_step:.0%} at any step, {success_rate:.0%} at the end; "

with stage():
    for name, metrics in demograft.report().items():
        success = SUCCESS.format(**metrics) if "success_rate_any_step" in metrics else ""
        print(f"{name}: {success}return {metrics['iqm_return']:,.1f}")
    print("The report is data/report/index.html")
