# Lab 2: the turn of lab 1, through an adapter that is yours to change.
#   dsh --patch overlays/lab-2.yml "please greet"
- id: lab-hello
  name: ../packages/lab/lab_hello/src/lab_hello/__init__.py
- id: lab-scripted-llm
  name: ./plugins/lab_adapter.py
  config:
    firstToolCall:
      name: bash
      args: {command: echo hello from lab 2, description: Say hello}
    finalText: "Lab complete: the scripted model called a real tool and read its result."
- id: agent-default-model
  config: {provider: lab-scripted, model: lab-echo-1}
