import java.io.IOException;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.FutureTask;
import org.apache.kafka.common.message.DeleteGroupsRequestData;
import org.apache.kafka.common.message.DeleteGroupsResponseData;
import org.apache.kafka.common.message.DescribeGroupsRequestData;
import org.apache.kafka.common.message.DescribeGroupsResponseData;
import org.apache.kafka.common.message.JoinGroupRequestData;
import org.apache.kafka.common.message.JoinGroupResponseData;
import org.apache.kafka.common.message.LeaveGroupRequestData;
import org.apache.kafka.common.message.ListGroupsRequestData;
import org.apache.kafka.common.message.ListGroupsResponseData;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.Errors;

/** The life of a group in each version, and what operators see of it. */
final class GroupScript extends Subject {
    /** What to print in place of each member's id, which a server makes up. */
    private final Map<String, String> aliases = new HashMap<>();

    GroupScript(Connection server) {
        super(server);
    }

    void play() throws Exception {
        for (int version = 0; version <= 9; version++) {
            rebalance(version);
            refusals(version);
            if (version >= 5) staticMembers(version);
        }
        filters();
        otherProtocol();
    }

    private ScriptedMember member(int version, String group, String instance) throws IOException {
        return new ScriptedMember(server.port, version, group, instance);
    }

    private void rebalance(int version) throws Exception {
        String group = "life" + version;
        try (var first = member(version, group, null); var second = member(version, group, null)) {
            sayJoined("first", first.join());
            sayJoined("first", first.join());
            say("assigning", first.heartbeat(), first.commit());
            say("sync", first.sync());
            look(version, group);

            addTo(first, second, version);
            sayJoined("second", second.join());
            say("stable", first.heartbeat(), second.heartbeat(), second.commit(), second.sync());
            look(version, group);
            say("delete", delete(version, group));
            new CommitScript(server).delete(group, TOPIC, 0, 9);

            sayWithAliases("leave", first.leave());
            sayWithAliases("leave", first.leave());
            say("one has left", first.heartbeat(), first.commit(), second.heartbeat(), second.commit(), second.sync());
            sayWithAliases("leave", second.leave());
            look(version, group);
            say("empty", second.heartbeat(), second.commit(), second.sync());
            new CommitScript(server).delete(group, TOPIC, 0);
            look(version, group);

            // The generations go on, until the group is deleted.
            for (String alias : List.of("third", "fourth")) {
                first.id = "";
                sayJoined(alias, first.join());
                sayWithAliases("leave", first.leave());
                say("no commits", first.commit());
                say("delete", delete(version, group), delete(version, group));
                look(version, group);
            }
        }
    }

    /** A newcomer joins a stable group of one. */
    private void addTo(ScriptedMember leader, ScriptedMember newcomer, int version) throws Exception {
        var joining = new FutureTask<>(newcomer::join);
        new Thread(joining).start();
        await(() -> leader.heartbeat() == Errors.REBALANCE_IN_PROGRESS.code());
        say("joining", leader.commit(), leader.sync());
        list(version, leader.group);
        var joined = leader.join();
        sayJoined("second", joining.get());
        sayJoined("first", joined);
        look(version, leader.group);
        say("sync", leader.sync(), newcomer.sync());
    }

    private void refusals(int version) throws Exception {
        String group = "odd" + version;
        try (var member = member(version, group, null); var other = member(version, group, null); var nameless = member(version, "", null)) {
            sayRefused(nameless.join());
            nameless.id = "nobody";
            say("no name", nameless.heartbeat(), nameless.sync(), nameless.leave());
            other.id = "nobody";
            sayRefused(other.join());
            say("no group", other.heartbeat(), other.sync(), other.leave());
            sayRefused(member.join(member.application().setSessionTimeoutMs(1)));
            sayRefused(member.join(member.application().setProtocolType("")));
            sayRefused(member.join(member.application().setProtocols(new JoinGroupRequestData.JoinGroupRequestProtocolCollection())));

            sayJoined("first", member.join());
            sayRefused(other.join());
            sayRefused(other.join(other.application().setMemberId("").setProtocolType("connect")));
            say("stranger", other.heartbeat(), other.sync(), other.leave());
            say("old generation", member.sync(member.assignments().setGenerationId(0)));
            say("other type", member.sync(member.assignments().setProtocolType("connect")));
            say("other protocol", member.sync(member.assignments().setProtocolName("sticky")));
            say("neither", member.sync(member.assignments().setProtocolType(null).setProtocolName(null)));
            say("sync", member.sync());
            member.leave();
            say("delete", delete(version, group));
        }
    }

    private void staticMembers(int version) throws Exception {
        String group = "static" + version;
        try (var first = member(version, group, "a"); var second = member(version, group, "b");
                var firstAgain = member(version, group, "a"); var secondAgain = member(version, group, "b")) {
            sayJoined("first", first.join());
            say("sync", first.sync());
            addTo(first, second, version);
            // Each takes the place of its former self, with no rebalance.
            sayJoined("second again", secondAgain.join());
            sayJoined("first again", firstAgain.join());
            say("resumed", firstAgain.sync(), secondAgain.sync(), firstAgain.heartbeat(), secondAgain.commit());
            say("fenced", first.heartbeat(), first.commit(), second.sync());
            sayRefused(first.join());
            look(version, group);

            var leaving = new LeaveGroupRequestData().setGroupId(group);
            for (var it : new String[][] {{first.id, "a"}, {"", "c"}, {"nobody", null}, {"", "a"}, {secondAgain.id, "b"}}) {
                leaving.members().add(new LeaveGroupRequestData.MemberIdentity().setMemberId(it[0]).setGroupInstanceId(it[1]));
            }
            sayWithAliases("leave", server.call(3 + version % 3, leaving));
            look(version, group);
            say("delete", delete(version, group));
        }
    }

    private void filters() throws Exception {
        try (var stable = member(9, "stable", null); var assigning = member(9, "assigning", null); var gone = member(9, "gone", null)) {
            var all = List.of(stable, assigning, gone);
            for (var member : all) member.join();
            stable.sync();
            gone.leave();
            server.call(8, CommitScript.commit("commits", 0, 1, ""));
            for (String filter : List.of("Stable", "Empty", "Empty,CompletingRebalance", "sTABLE", " Stable ", "Dead", "nonsense", "")) {
                var request = new ListGroupsRequestData().setStatesFilter(List.of(filter.split(",")));
                var groups = ((ListGroupsResponseData) server.call(4, request)).groups();
                say("filter", filter, groups.stream().map(Object::toString).sorted().toList());
            }
            stable.topic = "absent";
            stable.join();
            stable.sync();
            say("commit", stable.commit());
            new CommitScript(server).delete("stable", TOPIC, 0);
            say("committed", new CommitScript(server).committed(7, "stable", null));
            for (var member : all) member.leave();
            var deletion = new DeleteGroupsRequestData().setGroupsNames(List.of("stable", "assigning", "gone", "commits", "none"));
            say("delete", ((DeleteGroupsResponseData) server.call(2, deletion)).results().stream().map(Object::toString).sorted().toList());
        }
    }

    /** Nobody can tell what a member of another kind of group reads. */
    private void otherProtocol() throws Exception {
        try (var worker = member(9, "workers", null)) {
            worker.protocolType = "connect";
            sayJoined("worker", worker.join());
            say("sync", worker.sync(), worker.commit());
            new CommitScript(server).delete("workers", TOPIC, 0);
            worker.leave();
            look(9, "workers");
            new CommitScript(server).delete("workers", TOPIC, 0);
            say("delete", delete(2, "workers"));
        }
    }

    private void look(int version, String group) throws IOException {
        var request = new DescribeGroupsRequestData().setGroups(List.of(group));
        var described = ((DescribeGroupsResponseData) server.call(Math.min(version, 5), request)).groups().get(0);
        described.members().sort(Comparator.comparing(it -> aliases.get(it.memberId())));
        sayWithAliases("describe", described);
        list(version, group);
    }

    private void list(int version, String group) throws IOException {
        var response = (ListGroupsResponseData) server.call(Math.min(version, 4), new ListGroupsRequestData());
        say("list", response.errorCode(), response.groups().stream().filter(it -> it.groupId().equals(group)).toList());
    }

    private ApiMessage delete(int version, String group) throws IOException {
        return server.call(version % 3, new DeleteGroupsRequestData().setGroupsNames(List.of(group)));
    }

    private void sayJoined(String alias, JoinGroupResponseData joined) {
        if (joined.errorCode() != 0) throw new IllegalStateException(joined.toString());
        aliases.put(joined.memberId(), alias);
        joined.members().sort(Comparator.comparing(it -> aliases.get(it.memberId())));
        sayWithAliases("join", joined);
    }

    /** A broker sends now null and now an empty name as the protocol. */
    private void sayRefused(JoinGroupResponseData refused) {
        sayWithAliases("join", refused.setProtocolName(Objects.requireNonNullElse(refused.protocolName(), "")));
    }

    private void sayWithAliases(String label, Object answer) {
        String text = answer.toString();
        for (var it : aliases.entrySet()) text = text.replace(it.getKey(), it.getValue());
        say(label, text);
    }
}
