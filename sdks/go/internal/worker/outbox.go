package worker

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "duely.invalid/duely/internal/workerpb"
)

const (
	maxUncommittedBytes = 64 << 20
	messageBytes        = 1 << 20
)

type entry struct {
	message *pb.WorkerMessage
	size    int
}

// An outbox holds what the worker has to say, and its reports until they are committed.
type outbox struct {
	welcomed    bool
	lastID      uint64
	ready       []entry
	reports     map[uint64]entry
	reportBytes int
}

func (o *outbox) nextID() uint64 {
	o.lastID++
	return o.lastID
}

// send is for what is lost with its stream.
func (o *outbox) send(message *pb.WorkerMessage) {
	o.ready = append(o.ready, entry{message: message})
}

func (o *outbox) report(report *pb.Report) uint64 {
	report.Id = o.nextID()
	kept := entry{&pb.WorkerMessage{Kind: &pb.WorkerMessage_Report{Report: report}}, proto.Size(report)}
	o.reports[report.Id] = kept
	o.reportBytes += kept.size
	if o.welcomed {
		o.ready = append(o.ready, kept)
	}
	return report.Id
}

// forget gives the report, or nil if it has been forgotten before.
func (o *outbox) forget(id uint64) *pb.Report {
	kept := o.reports[id]
	delete(o.reports, id)
	o.reportBytes -= kept.size
	return kept.message.GetReport()
}

func (o *outbox) welcome() {
	o.welcomed = true
	for _, id := range slices.Sorted(maps.Keys(o.reports)) {
		o.ready = append(o.ready, o.reports[id])
	}
}

func (o *outbox) disconnect() {
	o.welcomed, o.ready = false, nil
}

// take gives as much as one gRPC message should hold.
func (o *outbox) take() []*pb.WorkerMessage {
	var messages []*pb.WorkerMessage
	for room := messageBytes; len(o.ready) > 0 && room > 0; o.ready = o.ready[1:] {
		messages = append(messages, o.ready[0].message)
		room -= o.ready[0].size
	}
	return messages
}
