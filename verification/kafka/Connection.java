import java.io.DataInputStream;
import java.io.IOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Queue;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.requests.AbstractResponse;
import org.apache.kafka.common.requests.RequestHeader;
import org.apache.kafka.common.requests.RequestUtils;
import org.apache.kafka.common.utils.Utils;

/** Sends single requests to a server on loopback, in Kafka's own encoding and in any version. */
final class Connection implements AutoCloseable {
    final int port;
    private final Socket socket;
    private final DataInputStream input;
    private final Queue<RequestHeader> unanswered = new ArrayDeque<>();
    private int correlationId;

    Connection(int port) throws IOException {
        this.port = port;
        socket = new Socket("127.0.0.1", port);
        socket.setSoTimeout(60_000);
        socket.setTcpNoDelay(true);
        input = new DataInputStream(socket.getInputStream());
    }

    /** Prints one line of what any server must answer alike. */
    static void say(Object... words) {
        System.out.println(Arrays.toString(words));
    }

    ApiMessage call(int version, ApiMessage request) throws IOException {
        send(version, request);
        return receive();
    }

    void send(int version, ApiMessage request) throws IOException {
        var header = new RequestHeader(ApiKeys.forId(request.apiKey()), (short) version, "script", correlationId++);
        byte[] bytes = Utils.toArray(RequestUtils.serialize(header.data(), header.headerVersion(), request, (short) version));
        socket.getOutputStream().write(ByteBuffer.allocate(4 + bytes.length).putInt(bytes.length).put(bytes).array());
        unanswered.add(header);
    }

    /** Throws an EOFException if the server has closed the connection. */
    ApiMessage receive() throws IOException {
        var answer = ByteBuffer.wrap(input.readNBytes(input.readInt()));
        var response = AbstractResponse.parseResponse(answer, unanswered.remove()).data();
        if (answer.hasRemaining()) throw new IOException("bytes after " + response);
        return response;
    }

    @Override
    public void close() throws IOException {
        socket.close();
    }
}
