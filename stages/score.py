"""Give each demonstration row a confidence."""

import demograft
from stages import AUGMENTATIONS, DEMOS, SCORES, params, stage

with stage():
    demograft.score(DEMOS, augmentations=AUGMENTATIONS, out=SCORES, **params("score"))
