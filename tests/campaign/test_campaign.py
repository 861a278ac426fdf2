from packages.llm.llm_deepseek.tests.model_server import ModelServer
from tests.campaign.steps import Campaign


def test_a_short_campaign_keeps_the_promise(dsh, index):
    with ModelServer() as server:
        campaign = Campaign(dsh, index, server, seed=0)
        campaign.run(25)
    assert campaign.tally["refused"] and campaign.tally["changed the plugins"]
