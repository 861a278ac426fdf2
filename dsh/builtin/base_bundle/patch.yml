- insert:
    - {id: tools, name: tools}
    - {id: llm, name: llm}
    - {id: sessions, name: sessions}
    - {id: prompt, name: prompt}
    - {id: approval, name: approval}
    - {id: credentials, name: credentials}
    - id: agent-default-model
      name: agent-default-model
      config: {provider: deepseek-official, model: deepseek-flash}
    - {id: agents, name: agents}
