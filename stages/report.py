"""Draw the plots, and write the metrics and the HTML page."""

import demograft
from stages import stage

with stage():
    for name, metrics in demograft.report().items():
        print(f"{name}: {metrics['iqm_return']:,.1f}")
    print("The report is data/report/index.html")
