"""Roll the teacher out from demonstration states. Arguments: a params section, an output folder."""

import sys

import demograft
from stages import DEMOS, TEACHER, params, stage, task, with_variants

with stage():
    section, out = sys.argv[1:]
    demograft.augment(DEMOS, policy=TEACHER, out=out, **task(), **with_variants(params(section)))
