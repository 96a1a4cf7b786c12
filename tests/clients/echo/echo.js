// echo.js server|client HOST PORT: the server echoes, and the client checks the echo of many lines.
const assert = require('assert');
const net = require('net');
const readline = require('readline');
const [role, host, port] = process.argv.slice(2);
const lines = 2000;

if (role === 'server') {
  net.createServer((socket) => socket.pipe(socket)).listen(port, host);
} else {
  const socket = net.connect(port, host);
  let number = 0;
  socket.write('0\n');
  readline.createInterface({input: socket}).on('line', (line) => {
    assert.strictEqual(line, `${number}`);
    if (++number < lines) socket.write(`${number}\n`);
    else socket.end();
  });
  process.on('exit', () => assert.strictEqual(number, lines));
}
