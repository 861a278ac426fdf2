"""A long campaign: `python -m tests.campaign STEPS SEED...` takes that many steps for each seed."""

import sys
import tempfile
from pathlib import Path

from tests.campaign.steps import run_campaign
from tests.support.cli import Dsh

steps, *seeds = map(int, sys.argv[1:])
for seed in seeds:
    with tempfile.TemporaryDirectory() as root:
        tally = run_campaign(Dsh(Path(root), Path(root)), seed, steps)
    print(f"seed {seed}: {steps} steps passed: {dict(sorted(tally.items()))}", flush=True)
