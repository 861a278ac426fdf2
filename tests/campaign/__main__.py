"""A long campaign: `python -m tests.campaign STEPS SEED...` takes that many steps for each seed."""

import sys
import tempfile
from pathlib import Path

from packages.llm.llm_deepseek.tests.model_server import ModelServer
from tests.campaign.steps import Campaign
from tests.support.cli import Dsh
from tests.support.index import Index

steps, *seeds = map(int, sys.argv[1:])
for seed in seeds:
    with (
        tempfile.TemporaryDirectory() as root,
        Index(Path(root, "index")) as index,
        ModelServer() as server,
    ):
        dsh = Dsh(Path(root), Path(root))
        dsh.env["UV_DEFAULT_INDEX"] = index.url
        campaign = Campaign(dsh, index, server, seed)
        campaign.run(steps)
    print(f"seed {seed}: {steps} steps passed: {dict(sorted(campaign.tally.items()))}", flush=True)
