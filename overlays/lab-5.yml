# Lab 5: of three calls, a pre-execute policy denies one, a guard denies another, and one runs.
#   dsh --patch overlays/lab-5.yml
- id: lab-policy
  name: ./plugins/lab_policy.py
- id: lab-scripted-llm
  name: scripted-llm
  config:
    toolCalls:
      - {name: bash, args: {command: rm lab-5-notes.txt, description: Delete a file}}
      - {name: bash, args: {command: cat lab-5.env, description: Read the settings}}
      - {name: bash, args: {command: echo allowed, description: Say a word}}
    finalText: "Lab 5 complete: a policy and a guard each denied a call, and the turn went on."
- id: agent-default-model
  config: {provider: lab-scripted, model: lab-echo-1}
- id: app
  config: {defaultTask: tidy up}
