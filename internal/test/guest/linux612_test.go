package guest_test

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"ipoib-agent/internal/test/guest"
	"ipoib-agent/internal/test/lab"
)

// onBothKernels are the cases that rest on umad, sysfs or netlink.
var onBothKernels = []func(*testing.T){
	TestKernelJoinsAnyGroupAndLeavesWhenSetDown,
	TestKernelDragsChildrenAlongWithTheirParent,
	TestKernelGivesOnlySomeChildrenAPKeyFile,
	TestKernelKeepsCarrierWhenItsGroupIsGone,
	TestKernelHasNoCarrierOnALinkThatRetrainedTooLow,

	TestPingNeedsTheAgentWhereThereIsNoGroup,
	TestAgentFollowsTheLink,
	TestAgentFollowsInterfaces,
	TestUnitSeesASharedSubnet,
	TestAgentFindsTheDefaultPKeyInAnySlot,
	TestAgentAddsAGRHWhereTheAdapterNeedsOne,
	TestAgentGetsARealTimeout,
	TestAgentOutlivesItsDevice,
	TestHungFirmwareHidesNoOtherAdapter,
	TestNoUmad,
	TestBondAndRoCEAreNoNoise,
	TestEnforceLetsGo,
	TestDaemonFollowsAddressesAndCarrier,
	TestTuningOfMLX5IsNotFlapping,
	TestInterfacesInContainersAreNoNoise,
	TestNeighbourTableThatIsNearlyFull,

	TestPlanesOfAnAdapterAreNoNoise,
	TestSpeedThatTheKernelMayNotKnow,
	TestInterfaceOnAnAliasGUID,
	TestDriverThatDropsGet,
	TestDriversCanBeReloadedUnderTheDaemon,

	TestTablesComeWholeThroughTheKernel,
	TestTableThatIsCutShortIsAnError,
}

func TestReleaseOnLinux612(t *testing.T) {
	lab.ReleaseOnly(t)
	usual := linux
	if usual == guest.Linux612 {
		t.Skip("all cases run on it")
	}
	boot := func(series guest.Linux) {
		shutDown()
		linux = series
	}
	boot(guest.Linux612)
	defer boot(usual)

	t.Run("Release", func(t *testing.T) { newHost(t, groupAt10).wantOutput("uname -r", 0, "6.12.") })
	for _, test := range onBothKernels {
		_, name, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), ".Test")
		t.Run(name, test)
	}
}
