# Lab 3: a tool of your own, through the whole pipeline. Run it in a git repository.
#   dsh --patch overlays/lab-3.yml "check the repo"
- id: lab-repo-stat
  name: ../packages/lab/lab_repo_stat/src/lab_repo_stat/__init__.py
- id: lab-scripted-llm
  name: scripted-llm
  config:
    firstToolCall: {name: repo_stat, args: {}}
    finalText: "Lab 3 complete: repo_stat reported the git state as canonical JSON."
- id: agent-default-model
  config: {provider: lab-scripted, model: lab-echo-1}
