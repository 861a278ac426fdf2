from tests.campaign.steps import run_campaign


def test_a_short_campaign_keeps_the_promise(dsh):
    tally = run_campaign(dsh, seed=0, steps=25)
    assert tally["refused"] and tally["changed the plugins"] and tally["calls to isolated plugins"]
    assert tally["runs of pinned programs"]
