import java.io.IOException;
import java.util.List;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor;
import org.apache.kafka.clients.consumer.internals.ConsumerProtocol;
import org.apache.kafka.common.message.HeartbeatRequestData;
import org.apache.kafka.common.message.HeartbeatResponseData;
import org.apache.kafka.common.message.JoinGroupRequestData;
import org.apache.kafka.common.message.JoinGroupResponseData;
import org.apache.kafka.common.message.LeaveGroupRequestData;
import org.apache.kafka.common.message.OffsetCommitResponseData;
import org.apache.kafka.common.message.SyncGroupRequestData;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.utils.Utils;

/** A member of a group, on a connection of its own, in the versions of one JoinGroup's time. */
final class ScriptedMember implements AutoCloseable {
    final String group;
    final String instance;
    String id = "";
    int generation = -1;
    String protocolType = "consumer";
    String topic = Subject.TOPIC;

    private final Connection connection;
    private final int version;
    private List<String> everybody = List.of();

    ScriptedMember(int port, int version, String group, String instance) throws IOException {
        connection = new Connection(port);
        this.version = version;
        this.group = group;
        this.instance = instance;
    }

    JoinGroupRequestData application() {
        var subscription = ConsumerProtocol.serializeSubscription(new ConsumerPartitionAssignor.Subscription(List.of(topic)));
        var request = new JoinGroupRequestData().setGroupId(group).setMemberId(id).setGroupInstanceId(instance)
            .setSessionTimeoutMs(120_000).setRebalanceTimeoutMs(120_000).setProtocolType(protocolType).setReason("a script says so");
        request.protocols().add(new JoinGroupRequestData.JoinGroupRequestProtocol().setName("range").setMetadata(Utils.toArray(subscription)));
        return request;
    }

    JoinGroupResponseData join() throws IOException {
        return join(application());
    }

    /** From version 4 on, a broker first hands a new member its id. The endpoint needs no such step. */
    JoinGroupResponseData join(JoinGroupRequestData request) throws IOException {
        var response = (JoinGroupResponseData) connection.call(version, request);
        if (response.errorCode() == Errors.MEMBER_ID_REQUIRED.code()) {
            response = (JoinGroupResponseData) connection.call(version, request.setMemberId(response.memberId()));
        }
        if (response.errorCode() == 0) {
            id = response.memberId();
            generation = response.generationId();
            everybody = response.members().stream().map(it -> it.memberId()).toList();
        }
        return response;
    }

    /** A leader gives each member one byte, which says whether that is the leader. */
    SyncGroupRequestData assignments() {
        var request = new SyncGroupRequestData().setGroupId(group).setMemberId(id).setGenerationId(generation)
            .setGroupInstanceId(instance).setProtocolType(protocolType).setProtocolName("range");
        for (String member : everybody) {
            byte[] assignment = {(byte) (member.equals(id) ? 1 : 2)};
            request.assignments().add(new SyncGroupRequestData.SyncGroupRequestAssignment().setMemberId(member).setAssignment(assignment));
        }
        return request;
    }

    ApiMessage sync() throws IOException {
        return sync(assignments());
    }

    ApiMessage sync(SyncGroupRequestData request) throws IOException {
        return connection.call(syncVersion(), request);
    }

    short heartbeat() throws IOException {
        var request = new HeartbeatRequestData().setGroupId(group).setMemberId(id).setGenerationId(generation).setGroupInstanceId(instance);
        return ((HeartbeatResponseData) connection.call(Math.min(syncVersion(), 4), request)).errorCode();
    }

    short commit() throws IOException {
        var request = CommitScript.commit(group, 0, 1, "").setMemberId(id).setGenerationIdOrMemberEpoch(generation).setGroupInstanceId(instance);
        return ((OffsetCommitResponseData) connection.call(8, request)).topics().get(0).partitions().get(0).errorCode();
    }

    ApiMessage leave() throws IOException {
        var request = new LeaveGroupRequestData().setGroupId(group);
        if (syncVersion() < 3) return connection.call(syncVersion(), request.setMemberId(id));
        request.members().add(new LeaveGroupRequestData.MemberIdentity().setMemberId(id).setGroupInstanceId(instance).setReason("done"));
        return connection.call(syncVersion(), request);
    }

    private int syncVersion() {
        return new int[] {0, 0, 1, 2, 2, 3, 4, 5, 5, 5}[version];
    }

    @Override
    public void close() throws IOException {
        connection.close();
    }
}
