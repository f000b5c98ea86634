// Loaded before a client that has port 3000 written into it, to send it to the port in ROUTER_PORT instead.
import net from 'node:net';

const connect = net.connect;
net.connect = (options) => connect({ ...options, host: '127.0.0.1', port: Number(process.env.ROUTER_PORT) });
