package placement

// MostPods returns how many of the pod the view has room for by the count of devices alone, with
// so many more free on some nodes. It stops at enough, which a pod with no devices always gets.
// Devices that several claims share are counted as if only one could.
func (v *View) MostPods(pod *Pod, freed map[string]int, enough int) (count int) {
	s, resolved := v.current(), v.cluster.resolve(pod)
	if resolved.err != nil {
		return enough
	}
	each := resolved.leastFree(s.shared)
	if each <= 0 {
		return enough
	}
	for name, devices := range freed {
		if info := s.get(name); info != nil {
			count += (info.freeDevices+devices)/each - info.freeDevices/each
		}
	}
	for tier := Usable; tier <= Starting; tier++ {
		for _, info := range s.withFree(tier, each) {
			count += info.freeDevices / each
			if count >= enough {
				return enough
			}
		}
	}
	return min(count, enough)
}
