"""Give each demonstration row a confidence, or leave a note where that is not asked for."""

from contextlib import suppress

import demograft
from stages import AUGMENTATIONS, DEMOS, SCORES, params, stage

NEED_ROLLOUTS = ("rollouts", "classifier_rollouts")
NOTE = "No scores: this score.method needs stages.augment, with augment.rollouts above 0.\n"

with stage():
    settings = {}
    with suppress(KeyError):  # the section is optional without `augment`
        settings = params("score")
    if params("stages")["augment"] and params("augment").get("rollouts") != 0:
        demograft.score(DEMOS, augmentations=AUGMENTATIONS, out=SCORES, **settings)
    elif settings.get("method", "rollouts") not in NEED_ROLLOUTS:
        demograft.score(DEMOS, out=SCORES, **settings)
    else:
        SCORES.parent.mkdir(exist_ok=True)
        SCORES.with_name("_none.txt").write_text(NOTE)
