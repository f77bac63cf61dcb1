package measure

import (
	"context"
	"fmt"
)

// Follow does what the peer's Lead asks for, until that is done.
func Follow(ctx context.Context, end End) error {
	s := &session{End: end}
	defer s.close()
	if err := s.open(ctx, nil); err != nil {
		return err
	}
	for {
		var o order
		if err := s.hear(&o); err != nil {
			return err
		}
		if o.Contender == "" {
			s.unmapPeer()
			return s.tell(outcome{})
		}
		if err := s.followBurst(ctx, o); err != nil {
			return err
		}
		fault := s.content.firstFault()
		if err := s.tell(outcomeOf(fault)); fault != nil {
			return corrupted(o.Contender, s.own, fault.Error())
		} else if err != nil {
			return err
		}
	}
}

func (s *session) followBurst(ctx context.Context, o order) error {
	t, known := s.transports[o.Contender]
	if !known {
		return fmt.Errorf("the peer asks for %q, which was not set up", o.Contender)
	} else if err := o.Burst.check(); err != nil {
		return err
	}
	if err := s.floor.follow(ctx); err != nil {
		return err
	}
	if err := s.follow(t, o.Burst); err != nil {
		return err
	}
	return s.floor.follow(ctx)
}

func corrupted(c Contender, at hello, fault string) error {
	return fmt.Errorf("data was corrupted on its way over %s to %s: %s", c, at.Machine.Host, fault)
}
