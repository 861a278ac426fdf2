// The twin of steps.py for upstream dsh: a model that makes the calls its row asks for.
import { LlmAdapter } from '@deepseek-ai/dsh-llm'
import { defineTool } from '@deepseek-ai/dsh-tools'

export const inject = ['llm', 'tools']

const ECHO = { command: 'echo hello from dsh', description: 'Say hello' }

class Caller extends LlmAdapter {
  constructor({ tool, calls }) {
    super()
    Object.assign(this, { tool, calls, made: 0 })
  }

  next(options) {
    // A request that offers no tools is upstream asking for the session's title.
    if (!options.tools?.length || this.made === this.calls) return { type: 'text', text: 'done' }
    const n = ++this.made
    const args = this.tool === 'bash' ? ECHO : { n }
    return { type: 'tool-call', id: `call-${n}`, name: this.tool, arguments: JSON.stringify(args) }
  }

  async *stream(options) {
    const block = this.next(options)
    yield { type: 'block-start', index: 0, blockType: block.type }
    yield { type: 'block-end', index: 0, block }
    yield { type: 'usage', usage: { inputTokens: 1, outputTokens: 1 } }
    yield { type: 'finish', reason: { kind: block.type === 'text' ? 'stop' : 'tool-calls' } }
  }
}

export function apply(ctx, config) {
  ctx.llm.registerAdapter(['bench'], new Caller(config))
  if (config.tool === 'bash') return
  ctx.tools.register(defineTool({
    name: config.tool,
    description: 'Say a number back.',
    parameters: { n: { type: 'number', required: true } },
    output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] },
    execute: async ({ n }) => `got ${n}`,
  }))
}
