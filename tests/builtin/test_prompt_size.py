import json

from tests.builtin.skills.support import skill

# A low figure: the tokenizers of GPT-2 and SmolLM2 take 3.58 bytes of this text for a token.
BYTES_A_TOKEN = 3.25


def test_the_prompt_and_every_in_box_tool_stay_under_3000_tokens(dsh):
    skill(dsh.cwd / ".agents/skills", "any")  # without one, the tool `skill` is not offered
    run = dsh.turn(env={"SOME_API_KEY": "a secret, for the line on those"})
    [header] = [event["data"] for event in run.events if event["type"] == "request/header"]
    assert {"skill", "subagent", "todo_write", "job_list", "web_fetch"} <= {
        x["name"] for x in header["tools"]
    }
    tools = [{"type": "function", "function": tool} for tool in header["tools"]]
    size = len(f"{header['system']}{json.dumps(tools)}".encode())
    assert size / BYTES_A_TOKEN < 3000
