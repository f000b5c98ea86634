// The shapes that the router sends, as far as the console reads them. Only the type checker loads this file.

/**
 * @typedef {import('/web/vendor/preact.js').ComponentChildren} Children
 * @typedef {{type: string} & Record<string, any>} Frame
 * @typedef {{userId: string, admin: boolean}} User
 *
 * @typedef {{id: string, name: string, description: string, tags?: string[], examples?: string[]}} AgentSkill
 * @typedef {{agentId: string, name: string, description?: string, status: string, activity: string, delayMs?: number,
 *   connectionId: string | null, node: string | null, instruction?: string, replicas?: number, skills?: AgentSkill[]}} Agent
 * @typedef {{name: string, displayName: string, description: string, updateTime: string, visibility: string,
 *   state?: string, defaultRevision?: string, warnings?: string[], obstacle?: string,
 *   health?: {healthy: boolean, error?: string}, interfaces?: {url: string, protocolBinding: string}[],
 *   tools?: {name: string, description?: string, inputSchema?: unknown}[]}} Resource
 * @typedef {{team: string[], uncovered: string[], ranker: string,
 *   ranking: {agentId: string, score: number, reason: string, status: string, activity: string}[]}} Advice
 *
 * @typedef {{id: string, at: string, kind: string, from?: string, to?: string, text?: string, name?: string,
 *   truncated?: boolean, taskId?: string}} ChatLine
 * @typedef {{id: string, at: string, node: string, command: string, agentId?: string, code?: string}} LogLine
 * @typedef {{node: string, channel: {connected: boolean}, messages: ChatLine[], logs: LogLine[],
 *   directory: {available: Agent[], connected: Agent[], totals: {available: number, connected: number}},
 *   skipped: {messages: number, logs: number}}} State
 * @typedef {{messages: number, tasks: number, errors: number}} Rates
 * @typedef {Rates & {at: string}} Sample
 * @typedef {Rates & {name: string, version: string, startedAt: string, sockets: number, leader: boolean}} ClusterNode
 * @typedef {{nodes: ClusterNode[], samples: Sample[]}} Cluster
 *
 * @typedef {{text?: string, raw?: string, url?: string, data?: unknown, filename?: string}} Part
 * @typedef {{artifactId: string, name?: string, parts: Part[]}} Artifact
 * @typedef {{taskId: string, contextId: string, agentId: string, caller: string, from?: string, state: string,
 *   createdAt: string, statusAt: string, attempt: number, traceId?: string, text?: string}} Task
 * @typedef {{event: number, attempt: number, at?: string, state: string, asked: boolean, text?: string}} TaskStep
 * @typedef {{at: string, node: string, action: string, outcome: string, count: number, user?: string, agent?: string,
 *   target?: string, detail?: string, taskId?: string, traceId?: string}} AuditEntry
 *
 * @typedef {{type?: string | string[], description?: string, const?: unknown, enum?: unknown[], $ref?: string,
 *   anyOf?: Schema[], oneOf?: Schema[], items?: Schema, required?: string[], properties?: Record<string, Schema>,
 *   $defs?: Record<string, Schema>}} Schema
 * @typedef {{version: string, endpoints: Record<'socket' | 'a2a' | 'manifest', string> & {trace: string | null},
 *   auth: {demoToken: string | null, publicDirectory: boolean}, errorCodes: string[], limits: Record<string, number>,
 *   commands: {type: string, description: string, schema: Schema}[]}} Manifest
 */

export {};
