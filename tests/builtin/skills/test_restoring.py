"""A loaded skill's text after a compaction."""

import json

from dsh import BlockEnd, Finish, ToolCallBlock
from tests.builtin.compaction.support import Small, agent_of, run, set_up, whole
from tests.builtin.skills.support import skill


def test_skills_come_back_once_within_a_bound_and_stay_through_a_resume(machine):
    skills = machine.workspace / ".agents/skills"
    skill(skills, "huge", body="HUGE " * 3000)
    skill(skills, "typed", body="TYPED-STEPS " * 300)
    skill(skills, "chosen", body="CHOSEN-STEPS")
    harness = machine.boot().harness
    harness.mount("dsh-skills")
    model = set_up(harness, Small(16_000))
    agent = agent_of(harness)

    def load(name):
        call = ToolCallBlock(name, "skill", json.dumps({"name": name}))
        model.answering.append([BlockEnd(0, call), Finish("tool-calls")])
        run(harness, "load it", agent=agent)

    load("huge")
    harness.command("/typed now", agent)
    load("chosen")
    model.steps = [[4000]] * 30
    run(harness, agent=agent)
    assert 2 <= len(model.summaries) <= 10 and not model.refused
    agent.session.close()

    run(harness, "go on", session=harness.ctx.sessions.resume(agent.session.id))
    seen = whole(model.requests[-1].messages)
    assert seen.count("CHOSEN-STEPS") == 1 and seen.count("TYPED-STEPS") == 300
    assert 0 < seen.count("HUGE") < 3000 and "load it again for the rest" in seen
