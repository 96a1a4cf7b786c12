// Echo server|client HOST PORT: the server echoes, and the client checks the echo of many messages.
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.Arrays;

class Echo {
    static void serve(InetSocketAddress address) throws Exception {
        try (SocketChannel channel = ServerSocketChannel.open().bind(address).accept()) {
            Selector selector = Selector.open();
            channel.configureBlocking(false).register(selector, SelectionKey.OP_READ);
            for (ByteBuffer buffer = ByteBuffer.allocate(4096); channel.read(buffer) >= 0; buffer.clear()) {
                for (buffer.flip(); buffer.hasRemaining();) channel.write(buffer);
                selector.select();
                selector.selectedKeys().clear();
            }
        }
    }

    static void ask(InetSocketAddress address) throws Exception {
        try (Socket socket = new Socket(address.getAddress(), address.getPort())) {
            for (int number = 0; number < 3000; ++number) {
                byte[] sent = Integer.toString(number).getBytes();
                socket.getOutputStream().write(sent);
                if (!Arrays.equals(sent, socket.getInputStream().readNBytes(sent.length))) {
                    throw new Exception("wrong echo of " + number);
                }
            }
            socket.shutdownOutput();
            if (socket.getInputStream().read() != -1) throw new Exception("no end of file");
        }
    }

    public static void main(String[] arguments) throws Exception {
        InetSocketAddress address = new InetSocketAddress(arguments[1], Integer.parseInt(arguments[2]));
        if (arguments[0].equals("server")) serve(address);
        else ask(address);
    }
}
